"""From a request to what the model is shown. No I/O."""
