"""Moving data in and out: export, import and copy. Private: the command is the interface."""
