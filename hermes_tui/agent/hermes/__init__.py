"""The engine that has an installed Hermes answer and store the turns.

engine.py starts Hermes (locate.py, gateway.py) and opens a session in it (session.py). run.py submits the prompt,
and relay.py passes on Hermes' events and questions.
"""
