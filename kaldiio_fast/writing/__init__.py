"""Writing tables. Every archive and list is committed by one class, `writer.TableWriter`."""
