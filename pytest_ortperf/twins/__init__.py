"""A twin is a model's graph without what it learned, stored as an xz-compressed ModelProto.

A tensor whose values were removed keeps its name, type and shape, and carries a recipe in its doc_string. Refilled
from those recipes, the twin costs what its model did. Attributes hold made-up values already.
"""
