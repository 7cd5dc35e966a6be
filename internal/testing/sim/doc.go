// Package sim holds only tests. They run whole clusters of the production code in simulated time,
// on disks and a network in memory, and put them through faults that a seed chooses. See docs/testing.md.
//
// The files, from the top down:
//
//	campaign  starts one process for each seed, and adds up their tallies
//	run       one seed's simulation, as a series of episodes
//	cluster   the nodes and settings that the seed chooses
//	faults    the kinds of fault; damage has those that destroy data
//	operator  the changes that are made to the cluster meanwhile
//	progress  how long an acknowledgement may take
//	topics    the compacted, purged and expiring topics, and their checks
//	replicas  the comparison of the disks at the end
//	story     what a run prints; observer adds the leaders and ISRs to it
//	watchdog  ends a run whose clock stands still
//	node      a machine and its processes; disk, network and conn are what those run on
//	planted   the proof that the checks can fail
package sim
