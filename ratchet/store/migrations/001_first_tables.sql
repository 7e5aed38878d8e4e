CREATE TABLE run (
    name VARCHAR NOT NULL,
    metric VARCHAR NOT NULL,
    goal VARCHAR NOT NULL,
    base VARCHAR,
    settings JSON NOT NULL,
    state VARCHAR NOT NULL,
    why VARCHAR NOT NULL,
    activity VARCHAR NOT NULL,
    request VARCHAR,
    agent VARCHAR NOT NULL,
    protection VARCHAR NOT NULL,
    sandbox VARCHAR NOT NULL,
    warnings JSON NOT NULL,
    weaknesses JSON NOT NULL,
    noise FLOAT,
    unit VARCHAR NOT NULL,
    rewritten JSON NOT NULL,
    branch_at VARCHAR,
    created_at FLOAT NOT NULL,
    started_at FLOAT NOT NULL,
    updated_at FLOAT NOT NULL,
    PRIMARY KEY (name)
);

CREATE TABLE allowance (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    experiments INTEGER,
    seconds FLOAT,
    until VARCHAR,
    deadline FLOAT,
    usd FLOAT,
    spent_experiments INTEGER NOT NULL,
    spent_seconds FLOAT NOT NULL,
    spent_usd FLOAT NOT NULL,
    finished BOOLEAN NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_allowance_run ON allowance (run);

CREATE TABLE call (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    experiment INTEGER NOT NULL,
    role VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    seconds FLOAT NOT NULL,
    usd FLOAT,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cache_read_tokens INTEGER,
    cache_write_tokens INTEGER,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_call_run ON call (run);

CREATE TABLE document (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    kind VARCHAR NOT NULL,
    digest VARCHAR NOT NULL,
    by_person BOOLEAN NOT NULL,
    text VARCHAR NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_document_run ON document (run);

CREATE TABLE event (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    experiment INTEGER,
    kind VARCHAR NOT NULL,
    message VARCHAR NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_event_run ON event (run);

CREATE TABLE experiment (
    run VARCHAR NOT NULL,
    id INTEGER NOT NULL,
    outcome VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    hypothesis VARCHAR NOT NULL,
    route VARCHAR,
    value FLOAT,
    gain FLOAT,
    gain_error FLOAT,
    "commit" VARCHAR,
    parent VARCHAR,
    tree VARCHAR,
    simplification BOOLEAN NOT NULL,
    near_miss BOOLEAN NOT NULL,
    bundled BOOLEAN NOT NULL,
    parts JSON NOT NULL,
    tuning JSON NOT NULL,
    "plan" JSON NOT NULL,
    numbers JSON NOT NULL,
    method VARCHAR,
    seconds FLOAT NOT NULL,
    usd FLOAT,
    started_at FLOAT NOT NULL,
    finished_at FLOAT,
    PRIMARY KEY (run, id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_experiment_outcome ON experiment (run, outcome);
CREATE INDEX ix_experiment_tree ON experiment (run, tree);

CREATE TABLE measurement (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    experiment INTEGER NOT NULL,
    tree VARCHAR NOT NULL,
    purpose VARCHAR NOT NULL,
    split VARCHAR NOT NULL,
    slot VARCHAR NOT NULL,
    seed INTEGER NOT NULL,
    value FLOAT,
    seconds FLOAT NOT NULL,
    numbers JSON NOT NULL,
    usd FLOAT NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_measurement_experiment ON measurement (run, experiment);
CREATE INDEX ix_measurement_run ON measurement (run);

CREATE TABLE question (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    experiment INTEGER NOT NULL,
    approval BOOLEAN NOT NULL,
    text VARCHAR NOT NULL,
    assumptions JSON NOT NULL,
    questions JSON NOT NULL,
    answer VARCHAR,
    reply VARCHAR NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_question_run ON question (run);

CREATE TABLE suggestion (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    text VARCHAR NOT NULL,
    experiment INTEGER,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_suggestion_run ON suggestion (run);

CREATE TABLE turn (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    experiment INTEGER NOT NULL,
    role VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    ended VARCHAR NOT NULL,
    steps INTEGER NOT NULL,
    seconds FLOAT NOT NULL,
    usd FLOAT,
    disagreement VARCHAR,
    decisive BOOLEAN NOT NULL,
    tools JSON NOT NULL,
    answer VARCHAR NOT NULL,
    prompt VARCHAR NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_turn_run ON turn (run);

CREATE TABLE verification (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    experiment INTEGER NOT NULL,
    against INTEGER NOT NULL,
    "each" BOOLEAN NOT NULL,
    split VARCHAR NOT NULL,
    "before" FLOAT NOT NULL,
    "after" FLOAT NOT NULL,
    gain FLOAT NOT NULL,
    gain_error FLOAT NOT NULL,
    holds BOOLEAN NOT NULL,
    clear BOOLEAN NOT NULL,
    summary VARCHAR NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_verification_run ON verification (run);
