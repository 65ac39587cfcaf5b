"""Object storage and the web. The core reaches this package only through `store.RemoteStore`."""
