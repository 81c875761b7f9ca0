"""Ships a directory's commits to a bucket, and restores from it. See docs/deploying.md."""
