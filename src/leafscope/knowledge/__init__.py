"""Label parsing, healthy-class rules, the disease catalogue and advice texts."""
