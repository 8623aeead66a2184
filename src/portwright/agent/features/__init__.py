"""Loading features, and running their tasks so that a faulty one harms only itself."""
