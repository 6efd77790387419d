-- The notes file that 0.1.0 wrote for five sends with --input-id, and the rows that go with it.
BEGIN TRANSACTION;
CREATE TABLE marks (
            database TEXT NOT NULL, conversation TEXT NOT NULL, kind TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (database, kind, conversation, value));
CREATE TABLE memory (
            database TEXT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (database, kind, key));
INSERT INTO "memory" VALUES('$DATABASE','session','a','{"last_id": 6, "binding": "4dca92eac7df9f1f", "reasoning_after": 4, "window": null}');
INSERT INTO "memory" VALUES('$DATABASE','session','20261225_192034_8dc403b3','{"ours": true, "last_id": 12, "binding": "4dca92eac7df9f1f", "reasoning_after": 11, "window": null}');
INSERT INTO "memory" VALUES('$DATABASE','session','20261225_192035_a2de6a8e','{"ours": true, "last_id": 14, "binding": "4dca92eac7df9f1f", "reasoning_after": 13, "window": null}');
INSERT INTO "memory" VALUES('$DATABASE','chat','bot:1','"20261225_192036_e438df55"');
INSERT INTO "memory" VALUES('$DATABASE','session','20261225_192036_e438df55','{"ours": true, "last_id": 16, "binding": "84d96b971d8b1de1", "reasoning_after": 15, "window": null}');
INSERT INTO "memory" VALUES('$DATABASE','session','20261225_192037_88f75261','{"ours": true, "last_id": 23, "binding": "4dca92eac7df9f1f", "reasoning_after": 16, "window": null}');
CREATE TABLE notes_version (version INTEGER NOT NULL);
INSERT INTO "notes_version" VALUES(1);
CREATE TABLE runs (
            database TEXT NOT NULL, input_id TEXT NOT NULL, conversation TEXT NOT NULL, session TEXT NOT NULL,
            after_id INTEGER NOT NULL, timestamp REAL NOT NULL, engine TEXT NOT NULL,
            outcome TEXT, reason TEXT NOT NULL, reply_id INTEGER NOT NULL, calls TEXT NOT NULL,
            PRIMARY KEY (database, input_id));
INSERT INTO "runs" VALUES('$DATABASE','plain','a','a',4,1.7982264336265039444e+09,'builtin','delivered','',6,'[["test-model", "", [400, 50, 600, 0, 0, 1, 0.0, 0.0, 0, 0, 1]]]');
INSERT INTO "runs" VALUES('$DATABASE','fork','20261225_192034_8dc403b3','20261225_192034_8dc403b3',6,1.79822643465252566337e+09,'builtin','delivered','',12,'[["test-model", "", [400, 50, 600, 0, 0, 1, 0.0, 0.0, 0, 0, 1]]]');
INSERT INTO "runs" VALUES('$DATABASE','new','20261225_192035_a2de6a8e','20261225_192035_a2de6a8e',12,1.79822643563307857511e+09,'builtin','delivered','',14,'[["test-model", "", [400, 50, 600, 0, 0, 1, 0.0, 0.0, 0, 0, 1]]]');
INSERT INTO "runs" VALUES('$DATABASE','bot:1 chat','20261225_192036_e438df55','20261225_192036_e438df55',14,1.79822643678097128863e+09,'builtin','delivered','',16,'[["test-model", "", [400, 50, 600, 0, 0, 1, 0.0, 0.0, 0, 0, 1]]]');
INSERT INTO "runs" VALUES('$DATABASE','forced','20261225_192037_88f75261','b',16,1.79822643778344035147e+09,'builtin','failed','http://127.0.0.1:40357/v1 refused the API key (none, status 401): scripted failure',0,'[["test-model", "", [400, 50, 600, 0, 0, 1, 0.0, 0.0, 0, 0, 1]]]');
CREATE INDEX runs_by_conversation ON runs (database, conversation, timestamp);
COMMIT;
-- state.db
INSERT INTO sessions (id, source, parent_session_id, model_config, started_at, end_reason) VALUES
('a', 'cli', NULL, NULL, 1780000100.0, NULL),
('b', 'cli', NULL, NULL, 1780000400.0, NULL),
('20261225_192034_8dc403b3', 'cli', 'a', '{"_branched_from": "a"}', 1.7982264346555948257e+09, 'tui_close'),
('20261225_192035_a2de6a8e', 'cli', NULL, NULL, 1.79822643563842892648e+09, 'tui_close'),
('20261225_192036_e438df55', 'bot', NULL, NULL, 1.79822643678478693964e+09, NULL),
('20261225_192037_88f75261', 'cli', 'b', '{"_branched_from": "b"}', 1.79822643780426907542e+09, 'tui_close');
INSERT INTO messages (id, session_id, role, content, tool_calls, tool_call_id, finish_reason, timestamp) VALUES
(1, 'a', 'user', 'hello', NULL, NULL, NULL, 1780000200.0),
(2, 'a', 'assistant', 'hi', NULL, NULL, NULL, 1780000300.0),
(3, 'b', 'user', 'hello', NULL, NULL, NULL, 1780000500.0),
(4, 'b', 'assistant', 'hi', NULL, NULL, NULL, 1780000600.0),
(5, 'a', 'user', 'x', NULL, NULL, NULL, 1.7982264336265039444e+09),
(6, 'a', 'assistant', 'Reply to plain.', NULL, NULL, 'stop', 1.7982264336491982937e+09),
(7, '20261225_192034_8dc403b3', 'user', 'hello', NULL, NULL, NULL, 1780000200.0),
(8, '20261225_192034_8dc403b3', 'assistant', 'hi', NULL, NULL, NULL, 1780000300.0),
(9, '20261225_192034_8dc403b3', 'user', 'x', NULL, NULL, NULL, 1.7982264336265039444e+09),
(10, '20261225_192034_8dc403b3', 'assistant', 'Reply to plain.', NULL, NULL, 'stop', 1.7982264336491982937e+09),
(11, '20261225_192034_8dc403b3', 'user', 'x', NULL, NULL, NULL, 1.79822643465252566337e+09),
(12, '20261225_192034_8dc403b3', 'assistant', 'Reply to fork.', NULL, NULL, 'stop', 1.79822643466790676111e+09),
(13, '20261225_192035_a2de6a8e', 'user', 'x', NULL, NULL, NULL, 1.79822643563307857511e+09),
(14, '20261225_192035_a2de6a8e', 'assistant', 'Reply to new.', NULL, NULL, 'stop', 1.79822643565631532674e+09),
(15, '20261225_192036_e438df55', 'user', 'x', NULL, NULL, NULL, 1.79822643678097128863e+09),
(16, '20261225_192036_e438df55', 'assistant', 'Reply to chat.', NULL, NULL, 'stop', 1.7982264367988829613e+09),
(17, 'b', 'user', 'x', NULL, NULL, NULL, 1.79822643778344035147e+09),
(18, 'b', 'assistant', 'Not ours.', NULL, NULL, NULL, 1780000700.0),
(19, '20261225_192037_88f75261', 'user', 'hello', NULL, NULL, NULL, 1780000500.0),
(20, '20261225_192037_88f75261', 'assistant', 'hi', NULL, NULL, NULL, 1780000600.0),
(21, '20261225_192037_88f75261', 'user', 'x', NULL, NULL, NULL, 1.79822643778344035147e+09),
(22, '20261225_192037_88f75261', 'assistant', '', '[{"id": "call_5_0", "type": "function", "function": {"name": "x", "arguments": "{}"}}]', NULL, 'tool_calls', 1.79822643780467915537e+09),
(23, '20261225_192037_88f75261', 'tool', '{"error": "The tool `x` is unavailable here. Available: terminal, read_file, write_file, patch, search_files, session_search."}', NULL, 'call_5_0', NULL, 1.79822643780823540693e+09);
