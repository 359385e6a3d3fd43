"""Places that hold files: a local disk, SFTP and S3."""
