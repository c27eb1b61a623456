"""How each kind of hardware runs the primitives of `runtime.backend.Backend`."""
