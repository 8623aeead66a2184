"""The desired state on disk: the store, bindings, allocated ids and quotas."""
