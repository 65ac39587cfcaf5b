"""Python imports this as it starts. The user's own sitecustomize then runs in its place."""

from _kaldiio_fast_redirect import step_aside

step_aside(__name__, __file__)
