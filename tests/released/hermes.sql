-- A Hermes profile for the notes to be about. It has no `archived` column, so that mark goes into the notes too.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY, source TEXT, model TEXT, title TEXT, parent_session_id TEXT, started_at REAL, ended_at REAL,
    end_reason TEXT, input_tokens INTEGER, output_tokens INTEGER, estimated_cost_usd REAL, actual_cost_usd REAL);
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT, role TEXT, content TEXT, tool_call_id TEXT, tool_calls TEXT,
    tool_name TEXT, timestamp REAL);
INSERT INTO sessions VALUES
    ('trip', 'telegram', 'test-model', 'Trip', NULL, 1772452800, 1772452900, 'user_exit', 900, 90, 0.5, 0.75),
    ('helper', 'subagent', 'test-model', NULL, 'trip', 1772452810, 1772452820, 'agent_close', 300, 30, 0.25, NULL),
    ('old', 'cli', 'test-model', 'Old', NULL, 1772352800, 1772352900, 'user_exit', 100, 10, NULL, NULL),
    ('cron_a1b2c3d4e5f6_20260301_060000', 'cron', 'test-model', NULL, NULL, 1772344800, 1772344900, 'cron_complete',
        50, 5, 0.125, NULL);
INSERT INTO messages (session_id, role, content, timestamp) VALUES
    ('cron_a1b2c3d4e5f6_20260301_060000', 'user', 'Check the backups', 1772344801),
    ('old', 'user', 'An old question', 1772352801),
    ('trip', 'user', 'Plan the trip', 1772452801),
    ('helper', 'user', 'Find trains', 1772452811),
    ('trip', 'assistant', 'Take the night train.', 1772452830);
