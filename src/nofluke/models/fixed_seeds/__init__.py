"""Seeds that a user's code fixes, which would make its replicates copies of one run.

Values show that replicates are alike. The source is read only to tell a fixed seed from a method that needs none.
"""
