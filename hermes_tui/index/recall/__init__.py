"""Finds the conversations that are closest to a description. `api/recall.py` takes these steps:

1. `vocabulary` expands the description's terms into the words that the text index holds.
2. `by_words` reads which messages hold them, and scores the conversations.
3. `by_meaning` adds each conversation's closeness to the description's vector. The vectors lie in `vector_file`, and
   come from `local_model` or `endpoint`. `model_files` and `conversion` install a local model.
4. `ranking` weighs the scores by time and place, and puts them in order.
"""
