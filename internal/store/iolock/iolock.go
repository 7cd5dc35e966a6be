// Package iolock has locks that may be held while waiting for the disk or the network.
//
// Under testing/synctest, time stands still while a goroutine waits for a sync.Mutex. If
// the holder is meanwhile asleep in a slow simulated disk, it never wakes. A wait for these
// locks lets time pass.
package iolock

import (
	"sync"
	"sync/atomic"
)

// Mutex is used like [sync.Mutex]. It is a channel with one slot.
type Mutex struct {
	made sync.Once
	slot chan struct{}
}

// Lock takes the lock.
func (m *Mutex) Lock() {
	m.made.Do(func() { m.slot = make(chan struct{}, 1) })
	m.slot <- struct{}{}
}

// Unlock undoes Lock.
func (m *Mutex) Unlock() { <-m.slot }

// RWMutex is used like [sync.RWMutex], and an uncontended read lock costs as little.
// Goroutines that have to wait get the lock in the order in which they came. Each release
// wakes them all, so it does not suit a lock that many goroutines want alone.
type RWMutex struct {
	held    sync.RWMutex // only ever tried, never waited for
	waiting atomic.Int32

	mu              sync.Mutex // guards the rest, and is never held for long
	changed         sync.Cond
	tickets, served int
}

// Lock takes the lock alone. It always queues, because a TryLock that is about to fail can
// make another fail too, with no release to follow.
func (m *RWMutex) Lock() { m.queue(m.held.TryLock) }

// Unlock undoes Lock.
func (m *RWMutex) Unlock() {
	m.held.Unlock()
	m.wake()
}

// RLock shares the lock with other readers.
func (m *RWMutex) RLock() {
	if m.waiting.Load() > 0 || !m.held.TryRLock() {
		m.queue(m.held.TryRLock)
	}
}

// RUnlock undoes RLock.
func (m *RWMutex) RUnlock() {
	m.held.RUnlock()
	m.wake()
}

// queue waits for the caller's turn, and then until try succeeds. It raises waiting before
// it tries, so a release that comes too late for a try is sure to call Broadcast.
func (m *RWMutex) queue(try func() bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.changed.L == nil {
		m.changed.L = &m.mu
	}
	m.waiting.Add(1)
	ticket := m.tickets
	m.tickets++
	for ticket != m.served || !try() {
		m.changed.Wait()
	}
	m.served++
	m.waiting.Add(-1)
	m.changed.Broadcast()
}

func (m *RWMutex) wake() {
	if m.waiting.Load() > 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.changed.Broadcast()
	}
}
