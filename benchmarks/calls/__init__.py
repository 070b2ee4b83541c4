"""Every public call, first and warm, beside its best peer or a stated floor."""
