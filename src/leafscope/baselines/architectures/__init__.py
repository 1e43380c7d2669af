"""One module per published architecture, and the parts that several of them share.

To add a baseline, subclass `BaselineNetwork` in a new module and add an entry to `methods.toml`.
"""
