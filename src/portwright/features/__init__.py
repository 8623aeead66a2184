"""The built-in features, one folder each. They use only the public API, as any other would."""
