"""The steps that parts are made of."""
