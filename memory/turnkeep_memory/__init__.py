"""Text in, facts and rankings out, with no knowledge of any back end.

Internal. `turnkeep` re-exports the public names, such as `Policy` and `LLMExtractor`.
"""
