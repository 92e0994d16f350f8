#pragma once

namespace attnjit::cache {

// The name of a SQLite VFS whose locks belong to the connection, not to the process.
//
// SQLite's own locks are POSIX locks, which a process loses when it closes any descriptor of the
// file, as a host does that copies its cache folder. Another process then takes itself for the last
// user, and deletes the live log. This VFS takes open file description locks on the same bytes, so
// it still excludes, and is excluded by, any other SQLite.
//
// It maps no file: see LogIndex.
//
// A forked child shares such locks, so no connection may be open across a fork.
const char* vfs_with_lasting_locks();

}  // namespace attnjit::cache
