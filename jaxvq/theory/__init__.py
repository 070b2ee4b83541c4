"""The laboratory: rules and encoders held against their theory."""
