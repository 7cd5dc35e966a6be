// Package fdpool is the file system of many logs. It bounds their descriptors and the threads
// that wait for the disk, and lets them share syncs.
//
// # Descriptors
//
// A file that has long been idle loses its descriptor, and is opened again by name at its next
// use. The rules of [vfs] still hold, because of two precautions:
//
//   - A file is pinned before its name is removed or replaced. It then keeps its descriptor
//     until it is closed, since it could not be opened again.
//   - The kernel may forget a failed write to a file that nobody has open. So the next sync reads
//     back what was unsynced, as [unsynced] explains. A file for which that will not do is synced in
//     the background before it loses its descriptor. If a write was lost, every later Sync fails, and Close.
//
// When the process has no free descriptor, the pool gives up one of its own, or waits a
// while for one, before it lets a call fail.
//
// # Threads
//
// Each call passes one of three gates, for reads, changes and syncs, and only then takes a descriptor.
// A read never waits for a sync, not even to make room.
//
// # Syncs
//
// Where the kernel can sync a whole volume, a crowd of syncs does that once: see [groupsync].
//
// Locks nest in this order: a gate, a file's syncing and writing locks, FS.mu, a file's mu. A change
// may wait for a sync, but never the reverse. The last two locks guard only memory.
package fdpool
