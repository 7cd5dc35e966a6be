// Package chaos holds only tests. They put a cluster through faults while clients
// work, and then check the history of what those clients saw. See docs/testing.md.
package chaos
