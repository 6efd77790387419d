"""Stands in for `tui_gateway.entry`. It follows `script.json` in its home, and logs what it hears to `heard.jsonl`."""

import itertools
import json
import os
import queue
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

HOME = Path(os.environ["HERMES_HOME"])
ANSWER_FIELDS = {"approval": "choice", "clarify": "answer", "sudo": "password", "secret": "value"}
answers, interrupted, printing, numbers = queue.Queue(), threading.Event(), threading.Lock(), itertools.count(1)
session = {"live": "", "stored": "", "model": "test-model", "busy": 0, "working": False}
subagents = []


def script(key, default=None):
    while not (text := (HOME / "script.json").read_text()):  # The test is writing it anew.
        time.sleep(0.001)
    return json.loads(text).get(key, default)


def log(entry):
    with (HOME / "heard.jsonl").open("a") as file:
        file.write(json.dumps(entry | {"logged_at": time.time()} if "pid" in entry else entry) + "\n")


def write(**message):
    with printing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def event(kind, payload=None, live=None):
    write(method="event", params={"type": kind, "session_id": live or session["live"], "payload": payload})


def store(role, content):
    if role == script("forgets"):
        return
    with closing(sqlite3.connect(HOME / "state.db")) as db, db:
        values = (session["stored"], time.time())
        db.execute("INSERT OR IGNORE INTO sessions (id, source, started_at) VALUES (?, 'tui', ?)", values)
        db.execute(
            "INSERT INTO messages (session_id, timestamp, role, content) VALUES (?, ?, ?, ?)", (*values, role, content)
        )


def ask(topic, payload):
    if script("dialect") == "events":
        event(f"{topic}.request", payload if topic == "approval" else {**payload, "request_id": "q1"})
    else:
        params = {"questions": [{"qid": "a", **payload}]} if topic == "clarify" else payload
        write(id="q1", method=topic, params={"session_id": session["live"], **params})


def die(words):
    print(words, file=sys.stderr, flush=True)
    os._exit(3)


def spawn():
    """A command in a process group of its own, which holds on to our pipes."""
    log({"pid": subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True).pid})


def perform(steps):
    for name, *arguments in steps:
        STEPS[name](*arguments)


def await_file(name):
    while not (HOME / name).exists():
        time.sleep(0.01)


def delegate(goal):
    event("tool.start", {"name": "delegate_task"})
    subagents.append({"goal": goal, "status": "running"})
    event("tool.complete", {"name": "delegate_task", "result": {"status": "dispatched", "delegation_id": goal}})


def own_turn(steps, ending):
    event("status.update", {"kind": "process", "text": "[ASYNC DELEGATION COMPLETE]"})
    event("message.start")
    event("message.start")
    store("user", "[System: a result has come]")
    perform(steps)
    store("assistant", ending["text"])
    event("message.complete", {**ending, "usage": {"active_subagents": len(subagents)}})


STEPS = {
    "await_file": await_file,
    "delegate": delegate,
    "subagent_ends": lambda: subagents.pop(0),
    "own_turn": own_turn,
    "working": lambda value: session.update(working=value),
    "event": event,
    "ask": ask,
    "echo_answer": lambda: event("message.delta", {"text": answers.get()}),
    "await_interrupt": interrupted.wait,
    "sleep": time.sleep,
    "print": lambda line: print(line, flush=True),
    "spawn": spawn,
    "store": store,
    "die": die,
}


def play(text):
    if reason := script("broken"):
        event("error", {"message": reason})
        return
    interrupted.clear()
    afterwards = script("afterwards", [])
    perform(script("beforehand", []))
    event("message.start")
    if not script("stores_late"):
        store("user", text)
    perform(script("turn", [["event", "message.delta", {"text": "Done."}]]))
    if script("stores_late"):
        store("user", text)
    store("assistant", script("stores", "Done."))
    status = "interrupted" if interrupted.is_set() else "complete"
    event("message.complete", script("ending", {"text": "Done.", "status": status}))
    session["busy"] = script("busy_afterwards", 0)
    perform(afterwards)


def info():
    return {"model": session["model"], "cwd": script("cwd", "/srv/project")}


def open_session(stored):
    session.update(live=f"live{next(numbers)}", stored=stored, model=script("model", "test-model"))
    if reason := script("broken"):
        event("error", {"message": reason})
    else:
        event("session.info", info())
        perform(script("on_opening", []))
        threading.Thread(target=perform, args=(script("once_open", []),), daemon=True).start()
    return {"session_id": session["live"], "info": {"lazy": True}}


def result_of(method, params):
    topic, _, verb = method.partition(".")
    if method == "session.resume":
        resumed = script("resumes", params["session_id"])
        return {**open_session(resumed), "resumed": resumed}
    if method == "session.create":
        return open_session("made_by_hermes")
    if method == "session.title":
        return {"session_key": session["stored"]}
    if method == "session.compress":
        return script("compressed", {"status": "compressed", "removed": 4})
    if method == "session.list":
        shutil.copy(HOME / "blank.db", HOME / "state.db")
        return {"sessions": []}
    if method == "delegation.status":
        active = list(subagents)
        (HOME / "asked").touch()
        return {"active": active}
    if method == "process.list":
        return {"processes": [{"command": command, "status": "running"} for command in script("commands", [])]}
    if method == "session.active_list" and script("dialect") == "requests":
        return {"sessions": [{"id": session["live"], "status": "working" if session["working"] else "idle"}]}
    if method == "prompt.submit":
        threading.Thread(target=play, args=(params["text"],), daemon=True).start()
        return {"status": script("submitted", "streaming")}
    if method == "session.steer":
        return script("steers", {"status": "queued"})
    if method == "image.attach":
        log({"picture": Path(params["path"]).read_bytes().hex()})
        return {"attached": True}
    if method == "session.interrupt":
        interrupted.set()
    elif method == "config.set":
        session["model"] = params["value"].split()[0]
        event("session.info", info())
    elif verb == "respond" and script("dialect") == "events":
        answers.put(params[ANSWER_FIELDS[topic]])
    elif method != "session.close" and (method, script("dialect")) != ("client.capabilities", "requests"):
        return None
    return {}


def serve():
    log({"pid": os.getpid(), "variables": {name: value for name, value in os.environ.items() if "HERMES" in name}})
    perform(script("start", []))
    event("gateway.ready")
    for line in sys.stdin:
        log(message := json.loads(line))
        method = message.get("method")
        if method is None:
            answers.put(json.dumps(message.get("result") or message["error"]["code"]))
        elif method == script("freezes_at"):
            time.sleep(60)
            log({"method": "thawed", "params": {}})
        elif method == "prompt.submit" and session["busy"]:
            session["busy"] -= 1
            write(id=message["id"], error={"code": 4009, "message": "session busy"})
        elif (result := result_of(method, message["params"])) is None:
            write(id=message["id"], error={"code": -32601, "message": "unknown method"})
        else:
            write(id=message["id"], result=result)
        if method == "session.steer":
            (HOME / "steered").touch()


if __name__ == "__main__":
    serve()
