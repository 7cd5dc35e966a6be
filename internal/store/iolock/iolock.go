// Package iolock has locks that may be held while waiting for the disk or the network.
//
// Under testing/synctest, time stands still while a goroutine waits for a sync.Mutex. If
// the holder is meanwhile asleep in a slow simulated disk, it never wakes. A wait for these
// locks lets time pass.
package iolock

import "sync"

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

// RWMutex is used like [sync.RWMutex]. Goroutines get it in the order in which they came.
type RWMutex struct {
	entry   Mutex // a writer keeps it, and a reader only passes through
	readers sync.WaitGroup
}

// Lock takes the lock alone.
func (m *RWMutex) Lock() {
	m.entry.Lock()
	m.readers.Wait()
}

// Unlock undoes Lock.
func (m *RWMutex) Unlock() { m.entry.Unlock() }

// RLock shares the lock with other readers.
func (m *RWMutex) RLock() {
	m.entry.Lock()
	defer m.entry.Unlock()
	m.readers.Add(1)
}

// RUnlock undoes RLock.
func (m *RWMutex) RUnlock() { m.readers.Done() }
