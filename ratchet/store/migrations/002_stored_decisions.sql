ALTER TABLE run ADD COLUMN proposal_seconds FLOAT NOT NULL DEFAULT 0;
ALTER TABLE run ADD COLUMN epoch INTEGER NOT NULL DEFAULT 0;
ALTER TABLE run ADD COLUMN near_misses JSON NOT NULL DEFAULT '[]';
ALTER TABLE run ADD COLUMN guess VARCHAR;
ALTER TABLE run ADD COLUMN background_usd FLOAT DEFAULT 0;
UPDATE run SET near_misses = '[' || coalesce(
    (SELECT group_concat(id) FROM experiment WHERE experiment.run = run.name AND near_miss AND NOT bundled), ''
) || ']';

ALTER TABLE allowance ADD COLUMN evaluation_seconds FLOAT NOT NULL DEFAULT 0;
ALTER TABLE allowance ADD COLUMN evaluation_usd FLOAT NOT NULL DEFAULT 0;

ALTER TABLE experiment ADD COLUMN nothing_new BOOLEAN NOT NULL DEFAULT 0;
ALTER TABLE experiment ADD COLUMN seeds JSON NOT NULL DEFAULT '[]';
ALTER TABLE experiment ADD COLUMN epoch INTEGER NOT NULL DEFAULT 0;
ALTER TABLE experiment ADD COLUMN stalled BOOLEAN NOT NULL DEFAULT 0;
ALTER TABLE experiment ADD COLUMN reached_review BOOLEAN NOT NULL DEFAULT 0;
UPDATE experiment SET nothing_new = 1 WHERE reason LIKE 'the change is empty%' OR reason LIKE 'it repeats experiment%';
CREATE INDEX ix_experiment_finished ON experiment (run, finished_at);

ALTER TABLE experiment ADD COLUMN files JSON NOT NULL DEFAULT '[]';
ALTER TABLE experiment ADD COLUMN note VARCHAR NOT NULL DEFAULT '';
ALTER TABLE experiment ADD COLUMN builds_on INTEGER;
ALTER TABLE experiment ADD COLUMN risks JSON NOT NULL DEFAULT '[]';
ALTER TABLE suggestion ADD COLUMN builds_on INTEGER;
ALTER TABLE question ADD COLUMN "commit" VARCHAR;
ALTER TABLE call ADD COLUMN working_command VARCHAR;

ALTER TABLE measurement ADD COLUMN curves JSON NOT NULL DEFAULT '{}';

ALTER TABLE measurement ADD COLUMN failure VARCHAR;
ALTER TABLE measurement ADD COLUMN crashed BOOLEAN NOT NULL DEFAULT 0;
ALTER TABLE measurement ADD COLUMN epoch INTEGER;
ALTER TABLE measurement ADD COLUMN first BOOLEAN NOT NULL DEFAULT 0;
UPDATE measurement SET epoch = 0 WHERE value IS NOT NULL AND purpose IN ('baseline', 'candidate', 'incumbent', 'drift');

ALTER TABLE measurement ADD COLUMN pairing VARCHAR;
ALTER TABLE measurement ADD COLUMN partner INTEGER;
ALTER TABLE measurement ADD COLUMN usage JSON NOT NULL DEFAULT '{}';
ALTER TABLE run ADD COLUMN pairing JSON NOT NULL DEFAULT '{}';
ALTER TABLE run ADD COLUMN prints_cpu BOOLEAN NOT NULL DEFAULT 0;
UPDATE run SET prints_cpu = 1 WHERE name IN (
    SELECT run FROM measurement WHERE run.metric = 'cpu_seconds' OR instr(numbers, '"cpu_seconds"')
);

ALTER TABLE experiment ADD COLUMN retries INTEGER;
ALTER TABLE experiment ADD COLUMN undoes INTEGER;
CREATE TABLE submission (
    id INTEGER NOT NULL,
    run VARCHAR NOT NULL,
    at FLOAT NOT NULL,
    hypothesis VARCHAR NOT NULL,
    note VARCHAR NOT NULL,
    "commit" VARCHAR,
    objection VARCHAR,
    retries INTEGER,
    undoes INTEGER,
    experiment INTEGER,
    PRIMARY KEY (id),
    FOREIGN KEY(run) REFERENCES run (name) ON DELETE CASCADE
);
CREATE INDEX ix_submission_run ON submission (run);

ALTER TABLE verification ADD COLUMN verdict VARCHAR NOT NULL DEFAULT '';
ALTER TABLE verification ADD COLUMN pairs INTEGER NOT NULL DEFAULT 2;
ALTER TABLE verification ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;
ALTER TABLE verification ADD COLUMN base_failures INTEGER NOT NULL DEFAULT 0;

ALTER TABLE run ADD COLUMN units JSON NOT NULL DEFAULT '{}';
ALTER TABLE run ADD COLUMN members JSON NOT NULL DEFAULT '[]';
ALTER TABLE run ADD COLUMN reads_last BOOLEAN NOT NULL DEFAULT 0;
UPDATE run SET reads_last = 1;
ALTER TABLE experiment ADD COLUMN members JSON NOT NULL DEFAULT '{}';
ALTER TABLE measurement ADD COLUMN members JSON NOT NULL DEFAULT '{}';

-- The triggers come last, since they refuse the updates above.
CREATE TRIGGER finished_experiments_stay BEFORE UPDATE ON experiment WHEN OLD.finished_at IS NOT NULL
BEGIN SELECT RAISE(ABORT, 'a finished experiment cannot change'); END;
CREATE TRIGGER measurements_stay BEFORE UPDATE ON measurement
BEGIN SELECT RAISE(ABORT, 'a measurement cannot change'); END;
