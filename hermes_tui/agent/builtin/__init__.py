"""The engine that calls the provider and stores the turns itself.

engine.py plans and starts a run. loop.py builds each request (context.py), sends it (`wire/`), runs the calls
(`tools/`) and hands each row to storing.py, which writes it to the database.
"""
