// Package iolock has locks that may be held while waiting for the disk or the network.
//
// Under testing/synctest, time stands still while a goroutine waits for a sync.Mutex. If
// the holder is meanwhile asleep in a slow simulated disk, it never wakes. A wait for these
// locks lets time pass.
package iolock

import "sync"

// Mutex is used like [sync.Mutex]. Goroutines get it in the order in which they came.
// It allocates only for those that wait, since each open partition has several.
type Mutex struct {
	mu          sync.Mutex
	held        bool
	first, last *waiter
}

type waiter struct {
	turn chan struct{} // closed once the lock is the waiter's
	next *waiter
}

// Lock takes the lock.
func (m *Mutex) Lock() {
	if w := m.takeOrQueue(); w != nil {
		<-w.turn
	}
}

// LockUnless is Lock for a caller that waits only until giveUp is closed. It reports whether
// it has the lock. A lock that is free is taken even then.
func (m *Mutex) LockUnless(giveUp <-chan struct{}) bool {
	w := m.takeOrQueue()
	if w == nil {
		return true
	}
	select {
	case <-w.turn:
		return true
	case <-giveUp:
		return !m.leaveQueue(w)
	}
}

// takeOrQueue takes a free lock and returns nil, or else returns the caller's place in the queue.
func (m *Mutex) takeOrQueue() *waiter {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.held {
		m.held = true
		return nil
	}
	w := &waiter{turn: make(chan struct{})}
	if m.first == nil {
		m.first = w
	} else {
		m.last.next = w
	}
	m.last = w
	return w
}

// leaveQueue reports false if it comes too late, and the lock is already the waiter's.
func (m *Mutex) leaveQueue(w *waiter) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	var before *waiter
	for link := &m.first; *link != nil; before, link = *link, &(*link).next {
		if *link == w {
			*link = w.next
			if m.last == w {
				m.last = before
			}
			return true
		}
	}
	return false
}

// Unlock undoes Lock.
func (m *Mutex) Unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := m.first
	if w == nil {
		m.held, m.last = false, nil
		return
	}
	m.first = w.next
	close(w.turn)
}

// RWMutex is used like [sync.RWMutex]. Goroutines get it in the order in which they came.
type RWMutex struct {
	entry   Mutex // a writer keeps it, and a reader only passes through
	readers sync.WaitGroup

	mu      sync.Mutex
	writers int // that hold the lock or wait for it
}

// Lock takes the lock alone.
func (m *RWMutex) Lock() {
	m.countWriters(1)
	m.entry.Lock()
	m.readers.Wait()
}

// Unlock undoes Lock.
func (m *RWMutex) Unlock() {
	m.countWriters(-1)
	m.entry.Unlock()
}

func (m *RWMutex) countWriters(more int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.writers += more
}

// RLock shares the lock with other readers.
func (m *RWMutex) RLock() {
	if m.shareIfNoWriters() {
		return
	}
	m.entry.Lock()
	defer m.entry.Unlock()
	m.readers.Add(1)
}

// shareIfNoWriters takes the read lock without passing through entry. That mutex goes to its
// waiters in order, so once one reader has slept on it, every reader behind it would sleep too.
func (m *RWMutex) shareIfNoWriters() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.writers == 0 {
		m.readers.Add(1)
	}
	return m.writers == 0
}

// RUnlock undoes RLock.
func (m *RWMutex) RUnlock() { m.readers.Done() }
