-- Version 1 of the schema. Each of the store's files is a table of its own, `mantou_file_ID`, because dropping a
-- table gives its space back at once and deleting rows does not.

CREATE TABLE mantou_schema (version integer PRIMARY KEY);
INSERT INTO mantou_schema VALUES (1);

-- One row. `epoch` is a key so that changing it waits for the writes that hold the row FOR KEY SHARE, while a
-- renewal, which changes no key, does not.
CREATE TABLE mantou_lease (
    epoch bigint PRIMARY KEY,
    holder text,
    holder_address inet,
    expires_at timestamptz NOT NULL
);
INSERT INTO mantou_lease VALUES (0, NULL, NULL, '-infinity');

-- A removed file loses its name at once, and its row and table when no backup is reading them. Until it has been
-- archived, `former_name` says what it was.
CREATE TABLE mantou_files (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text UNIQUE,
    former_name text
);

-- Fails unless `held` is the lease's epoch, and keeps it so until the transaction ends.
CREATE FUNCTION mantou_fence(held bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM mantou_lease WHERE epoch = held FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'epoch % of the lease is over', held USING ERRCODE = 'MN001';
    END IF;
END $$;

-- Makes an empty file, in place of any with that name.
CREATE FUNCTION mantou_create(held bigint, file_name text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    file_id bigint;
BEGIN
    PERFORM mantou_fence(held);
    UPDATE mantou_files SET name = NULL WHERE name = file_name;
    INSERT INTO mantou_files (name) VALUES (file_name) RETURNING id INTO file_id;
    EXECUTE format(
        'CREATE TABLE mantou_file_%s (start bigint PRIMARY KEY, bytes bytea NOT NULL) WITH (autovacuum_enabled = off)',
        file_id
    );
    -- Rows are cut to fit a page, so PostgreSQL neither compresses them nor moves them out of line.
    EXECUTE format('ALTER TABLE mantou_file_%s ALTER bytes SET STORAGE PLAIN', file_id);
    RETURN file_id;
END $$;

-- Drops the table of a removed file, and says whether it could. An export holds the advisory lock while it reads.
CREATE FUNCTION mantou_drop(held bigint, file_id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock('mantou_files'::regclass::bigint) THEN
        RETURN false;
    END IF;
    EXECUTE format('DROP TABLE IF EXISTS mantou_file_%s', file_id);
    DELETE FROM mantou_files WHERE id = file_id;
    -- Last, so that a takeover does not wait while the drop waits for pg_dump.
    PERFORM mantou_fence(held);
    RETURN true;
END $$;
