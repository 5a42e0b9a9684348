"""A transactional column store on LMDB, independent of jobs, ClassAds and trio.

Rows have an integer key and named cells. They are stored in immutable `Block`s of about a thousand rows,
which hold shared values once and the rest by `Column`. An update creates a new block that shares the
unchanged columns. A `Snapshot` is therefore free to keep, and a commit finds what it must write by comparing
object identities.
"""
