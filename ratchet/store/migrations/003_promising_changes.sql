DROP TRIGGER finished_experiments_stay;

ALTER TABLE experiment RENAME COLUMN parts TO proven_with;
ALTER TABLE experiment ADD COLUMN first_tree VARCHAR;
ALTER TABLE experiment ADD COLUMN taken_out BOOLEAN NOT NULL DEFAULT 0;

-- A bundle that was cut off is not resumed. Its near misses still wait.
UPDATE experiment SET outcome = 'interrupted', reason = 'its changes are promising, and get their proof', finished_at = started_at
    WHERE route = 'bundle' AND finished_at IS NULL;
UPDATE experiment SET outcome = 'promising', reason = substr(reason, max(instr(reason, 'better by'), 1))
    WHERE finished_at IS NOT NULL AND gain > 0
    AND id IN (SELECT json_each.value FROM run, json_each(run.near_misses) WHERE run.name = experiment.run);
UPDATE experiment SET risks = json_insert(risks, '$[#]', 'No model has reviewed it.')
    WHERE outcome = 'promising' AND NOT reached_review AND route IN ('strong', 'cheap', 'panel');
UPDATE experiment SET reason = 'kept as a part of experiment ' || bundle || '; ' || reason FROM (
    SELECT keep.run AS its_run, keep.id AS bundle, json_each.value AS part
    FROM experiment AS keep, json_each(keep.proven_with) WHERE keep.outcome = 'kept'
) WHERE run = its_run AND id = part AND outcome = 'discarded';
UPDATE experiment SET route = NULL WHERE route = 'bundle';

ALTER TABLE experiment DROP COLUMN near_miss;
ALTER TABLE experiment DROP COLUMN bundled;
ALTER TABLE run DROP COLUMN near_misses;
ALTER TABLE run DROP COLUMN guess;
ALTER TABLE run ADD COLUMN slots JSON NOT NULL DEFAULT '[]';
ALTER TABLE run DROP COLUMN reads_last;
ALTER TABLE run DROP COLUMN request;
ALTER TABLE measurement DROP COLUMN first;
UPDATE verification SET verdict = CASE WHEN NOT holds THEN 'does not hold' WHEN clear THEN 'holds' ELSE 'cannot tell' END
    WHERE verdict = '';
ALTER TABLE run ADD COLUMN seeds JSON NOT NULL DEFAULT '{}';
ALTER TABLE run ADD COLUMN examples JSON NOT NULL DEFAULT '{}';
ALTER TABLE run ADD COLUMN only_on VARCHAR NOT NULL DEFAULT '';

CREATE TRIGGER finished_experiments_stay BEFORE UPDATE ON experiment
WHEN OLD.finished_at IS NOT NULL AND OLD.outcome != 'promising'
BEGIN SELECT RAISE(ABORT, 'a finished experiment cannot change'); END;
