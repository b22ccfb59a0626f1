"""What has been learned: arrays in memory, and their durable copy in RocksDB."""
