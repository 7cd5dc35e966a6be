// Package health is the one place that decides what is wrong with a node. Its [Report] feeds the
// log, /readyz, the metrics, "kauri health" and "kauri cluster status", so they cannot disagree.
//
// These things always hold:
//
//   - A report waits neither for the disk nor for another node. It is needed most when those hang.
//   - A node that no controller confirms says so, since all else that it knows of the cluster may be old.
//   - Only a node's own trouble makes it unready. Every node sees a stuck partition, so a load
//     balancer would drop them all for its sake, and a rolling restart would never go on.
package health

import (
	"fmt"
	"slices"
)

// A Kind of problem is a word that users' scripts and alerts match, so it must stay.
type Kind string

// The kinds of problem. docs/monitoring.md says what to do about each.
const (
	NotServing      Kind = "not-serving"
	MetadataFailed  Kind = "metadata-failed"
	DiskFailing     Kind = "disk-failing"
	DiskStalled     Kind = "disk-stalled"
	DiskFull        Kind = "disk-full"
	NoController    Kind = "no-controller"
	Fenced          Kind = "fenced"
	DiskLow         Kind = "disk-low"
	DiskSlow        Kind = "disk-slow"
	Leaderless      Kind = "leaderless"
	UnderMinISR     Kind = "under-min-isr"
	OfflineReplicas Kind = "offline"
	Uncommitted     Kind = "uncommitted"
	SplitCluster    Kind = "split-cluster"
	CleaningPaused  Kind = "cleaning-paused"
)

// unready has the kinds for which clients are better off with another node.
var unready = []Kind{NotServing, MetadataFailed, DiskFailing, DiskStalled, DiskFull, NoController, Fenced}

// Kinds has every kind, causes before their effects. A report has its problems in this order.
var Kinds = slices.Concat(unready, []Kind{SplitCluster, DiskLow, DiskSlow, Leaderless, UnderMinISR, OfflineReplicas, Uncommitted, CleaningPaused})

// IsOfCluster reports whether the kind comes from the metadata, so that every node tells of it alike.
func (k Kind) IsOfCluster() bool { return k == Leaderless || k == UnderMinISR }

// A Problem is one thing that is wrong.
type Problem struct {
	Kind Kind `json:"kind"`
	// Unready says that the node should get no clients. It is sent, and not left to the
	// kind, so that an older command can judge a kind that it does not know.
	Unready bool   `json:"unready,omitempty"`
	Detail  string `json:"detail,omitempty"`
	// Count is how many partitions have the problem, and Partitions the first [mostNamed] of them.
	Count      int         `json:"count,omitempty"`
	Partitions []Partition `json:"partitions,omitempty"`
}

func newProblem(kind Kind, detail string) Problem {
	return Problem{Kind: kind, Unready: slices.Contains(unready, kind), Detail: detail}
}

func (p Problem) String() string {
	if p.Detail == "" {
		return string(p.Kind)
	}
	return string(p.Kind) + ": " + p.Detail
}

// A Partition names one partition of one topic.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// A Report is what one node finds wrong. Its JSON passes between releases, so fields may be
// added and never renamed.
type Report struct {
	Node     int32     `json:"node"`
	Problems []Problem `json:"problems,omitempty"`
	// Others has what other nodes have said of their disks. One that has withdrawn cannot be asked itself.
	Others map[int32]Problem `json:"others,omitempty"`
}

// Find returns the problem of a kind, if the node has it.
func (r Report) Find(kind Kind) (_ Problem, found bool) {
	for _, p := range r.Problems {
		if p.Kind == kind {
			return p, true
		}
	}
	return Problem{}, false
}

// Has reports whether the node has a problem of a kind.
func (r Report) Has(kind Kind) bool {
	_, found := r.Find(kind)
	return found
}

// Ready reports whether the node should get clients.
func (r Report) Ready() bool {
	return !slices.ContainsFunc(r.Problems, func(p Problem) bool { return p.Unready })
}

// IsStale reports whether the node's metadata may be old.
func (r Report) IsStale() bool {
	return r.Has(NoController) || r.Has(MetadataFailed) || r.Has(NotServing)
}

// WithoutDetails leaves only the node's own kinds of problem, for a client that may not
// know the names of topics and files.
func (r Report) WithoutDetails() Report {
	bare := Report{Node: r.Node}
	for _, p := range r.Problems {
		bare.Problems = append(bare.Problems, Problem{Kind: p.Kind, Unready: p.Unready})
	}
	return bare
}
