package controller

import (
	"errors"
	"io/fs"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/internal/state"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

const (
	reserveName  = "kauri.reserve"
	reserveBytes = 1 << 20
	// The reserve goes in steps, since producers take whatever is left free.
	reserveStep = 16 << 10
)

// reservedLog is a raft log with disk space in hand, so that a broker on a full
// disk can still start, and delete the topic that filled it.
type reservedLog struct {
	*raftlog.Store
	halt func(error)

	mu      sync.Mutex
	reserve vfs.File // holds no data; nil if there was no room to create it
	size    int64
}

func openReserve(dir state.Dir, store *raftlog.Store, halt func(error)) (*reservedLog, error) {
	l := &reservedLog{Store: store, halt: halt}
	file, err := dir.FS.Edit(dir.File(reserveName))
	if errors.Is(err, fs.ErrNotExist) {
		file, err = dir.FS.Create(dir.File(reserveName))
	}
	if vfs.IsFull(err) {
		return l, nil
	}
	if err != nil {
		return nil, err
	}
	l.reserve = file
	if l.size, err = file.Size(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return l, nil
}

func (l *reservedLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l *reservedLog) StoreLogs(entries []*raft.Log) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refill()
	err := l.Store.StoreLogs(entries)
	for vfs.IsFull(err) && l.release() {
		err = l.Store.StoreLogs(entries)
	}
	if err != nil && !vfs.IsFull(err) {
		l.halt(err)
	}
	return err
}

// refill takes the space back once there is room. Until then it is not missed.
func (l *reservedLog) refill() {
	if l.reserve != nil && l.size < reserveBytes &&
		l.reserve.Reserve(l.size, reserveBytes-l.size) == nil && l.reserve.Truncate(reserveBytes) == nil {
		l.size = reserveBytes
	}
}

func (l *reservedLog) release() bool {
	if l.size == 0 {
		return false
	}
	l.size = max(l.size-reserveStep, 0)
	// The file system may hand the space on only once the change is durable.
	return l.reserve.Truncate(l.size) == nil && l.reserve.Sync() == nil
}

func (l *reservedLog) Close() error {
	if l.reserve == nil {
		return l.Store.Close()
	}
	return errors.Join(l.reserve.Close(), l.Store.Close())
}
