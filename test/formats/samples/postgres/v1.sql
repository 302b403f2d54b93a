CREATE TABLE sample (key bytea PRIMARY KEY, value bytea);
COMMENT ON TABLE sample IS 'cairnstore format 1';
INSERT INTO sample VALUES
  ('\x2f656d707479', '\x'),
  ('\x2f6e756c00', '\x6e756c'),
  ('\x2f75736572732f31', '\x416461'),
  ('\x2fe697a5', '\x73756e');
