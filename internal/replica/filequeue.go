package replica

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	// jobsPerTopic lets the logs that are opened or closed together share their syncs.
	// The file system bounds the threads, so a job that waits is only a goroutine.
	jobsPerTopic = 512
	// jobsInAll leaves room for other topics while the files of a few are slow.
	jobsInAll = 4 * jobsPerTopic
)

// A fileQueue runs in the background the file work that follows from the metadata: creating,
// opening, reconfiguring, healing and removing logs.
//
// The jobs for one directory run in the order in which they were added, so a deleted topic's
// files are gone before a new topic of that name gets its own. Names that differ only in case count
// as one, since they are one on some file systems. Other jobs run side by side.
//
// Whoever needs a directory runs its jobs at once with finish, and so never waits in line behind other directories.
type fileQueue struct {
	workers *sync.WaitGroup
	slots   chan struct{} // holds a token for each job that a worker is running

	mu     sync.Mutex          // taken under a replica's mu
	topics map[string]*backlog // by name in lower case, for as long as the topic has workers
}

// A backlog is the jobs of one topic.
type backlog struct {
	waiting []*job         // for a worker
	last    map[int32]*job // by partition; once that job is done, so are those before it
	workers int
}

type job struct {
	previous *job // for the same directory, or nil
	work     func()
	started  atomic.Bool
	done     chan struct{}
}

// finish returns once the job is done. It runs the job itself unless another goroutine has started it.
func (j *job) finish() {
	if j == nil {
		return
	}
	if !j.started.Swap(true) {
		j.previous.finish()
		j.work()
		close(j.done)
	}
	<-j.done
}

func (q *fileQueue) add(topic string, index int32, work func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	name := strings.ToLower(topic)
	b := q.topics[name]
	if b == nil {
		b = &backlog{last: map[int32]*job{}}
		q.topics[name] = b
	}
	j := &job{previous: b.last[index], work: work, done: make(chan struct{})}
	b.waiting, b.last[index] = append(b.waiting, j), j
	if b.workers == jobsPerTopic {
		return
	}
	b.workers++
	q.workers.Go(func() {
		for j := q.take(name); j != nil; j = q.take(name) {
			q.slots <- struct{}{}
			j.finish()
			<-q.slots
		}
	})
}

// take returns a worker's next job, or nil if the worker is to end.
func (q *fileQueue) take(name string) *job {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.topics[name]
	if len(b.waiting) > 0 {
		next := b.waiting[0]
		b.waiting = b.waiting[1:]
		return next
	}
	b.workers--
	if b.workers == 0 {
		delete(q.topics, name)
	}
	return nil
}

// finish returns once the jobs that have been added for one directory are done.
func (q *fileQueue) finish(topic string, index int32) {
	q.mu.Lock()
	var last *job
	if b := q.topics[strings.ToLower(topic)]; b != nil {
		last = b.last[index]
	}
	q.mu.Unlock()
	last.finish()
}

// await returns once the jobs that have been added for some topics are done.
func (q *fileQueue) await(topics ...string) {
	q.mu.Lock()
	var jobs []*job
	for _, topic := range topics {
		if b := q.topics[strings.ToLower(topic)]; b != nil {
			jobs = slices.AppendSeq(jobs, maps.Values(b.last))
		}
	}
	q.mu.Unlock()
	for _, j := range jobs {
		<-j.done
	}
}

func (q *fileQueue) awaitAll() {
	q.mu.Lock()
	topics := slices.Collect(maps.Keys(q.topics))
	q.mu.Unlock()
	q.await(topics...)
}
