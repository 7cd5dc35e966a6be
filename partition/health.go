package partition

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// health says whether a log takes changes. A log that is closed or has failed
// never takes one again.
type health struct {
	name      string // of the log, for errors
	readOnly  bool
	onFailure func(error) // called once, under whatever locks the failing step holds

	closed  atomic.Bool
	failure atomic.Pointer[error]
}

// writable returns why the log takes no change, or nil.
func (h *health) writable() error {
	switch {
	case h.closed.Load():
		return ErrClosed
	case h.readOnly:
		return ErrReadOnly
	}
	return h.failed()
}

func (h *health) failed() error {
	if failure := h.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// fail ends writing, because what the disk holds is no longer known. A retried
// sync could report success for bytes that the kernel has already dropped.
// It returns the log's first failure.
func (h *health) fail(cause error) error {
	err := fmt.Errorf("%s takes no more writes until it is opened again: %w", h.name, cause)
	if h.failure.CompareAndSwap(nil, &err) {
		h.onFailure(err)
	}
	return h.failed()
}

// failIfUnsure makes err final if it comes from a sync of the directory.
func (h *health) failIfUnsure(err error) error {
	if errors.Is(err, manifest.ErrUnsure) {
		return h.fail(err)
	}
	return err
}

// onlyFull reports whether err is a full disk that has not ended writing.
func (h *health) onlyFull(err error) bool { return vfs.IsFull(err) && h.failed() == nil }
