-- The previous migration may have updated rows in this transaction, and a table can't be altered
-- while a user's deferred constraint has yet to check them.
SET CONSTRAINTS ALL IMMEDIATE;
SET CONSTRAINTS blobsql.pack_part_pack_id_fkey DEFERRED;
