"""The one way to write what a user keeps.

A new file or bundle is made beside its place and then renamed, so it replaces the earlier one only
once it is whole. It replaces nothing that edgekit did not write.
"""
