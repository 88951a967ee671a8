"""Files and names in, value types out, and the reverse.

Each subpackage reads one kind of thing. Most modules beside them are what all readers share: `files` gives text,
`document` parses it, `schema` checks it, and `units` reads the numbers.
"""
