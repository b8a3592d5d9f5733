"""Can one layer of sigmoids name the last of ten digits?"""
