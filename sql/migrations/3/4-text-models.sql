-- sql/objects/8-words.sql creates the successors of these functions and of their trigger.

DROP TRIGGER IF EXISTS free_words ON blobsql.collection;
DROP FUNCTION IF EXISTS blobsql.free_words;
DROP FUNCTION IF EXISTS blobsql.read_words;
DROP FUNCTION IF EXISTS blobsql.hold_words;
