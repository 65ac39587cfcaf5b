# Run with Python 2.7 and NumPy 1.16: only Python 2 writes its own pickles.
import gzip

import cPickle
import numpy

features = (numpy.arange(24, dtype="float32") / 8 - 1).reshape(6, 4)
labels = numpy.array([3, 0, 200, 1, 1, 2])
with open("text.pkl", "wb") as out:
    cPickle.dump((features, labels.astype("float32")), out, 0)
with open("three.pickle", "wb") as out:
    cPickle.dump([features, labels.tolist(), None], out, 2)
with gzip.GzipFile("packed.1.pickle.gz", "wb", mtime=0) as out:
    cPickle.dump((numpy.asfortranarray(features), labels), out, 2)
