package recovery

import "github.com/kauri/kauri/record"

// Clients can write any producer id and a log from elsewhere may have any epoch, so those
// that would leave no room to count on are passed over, as the broker does.
const (
	highestHeededProducerID = 1 << 52
	highestHeededEpoch      = 1 << 30
)

// Highest has the highest leader epoch and producer id of a log, which a new cluster must count on from.
type Highest struct {
	LeaderEpoch int32
	ProducerID  int64
}

// NoteBatch takes one of the log's batches. It never fails, and suits the calls that visit a log.
func (h *Highest) NoteBatch(batch record.Batch) error {
	h.NoteEpoch(batch.LeaderEpoch())
	if id := batch.Producer().ID; id <= highestHeededProducerID {
		h.ProducerID = max(h.ProducerID, id)
	}
	return nil
}

// NoteEpoch takes one of the log's leader epochs.
func (h *Highest) NoteEpoch(epoch int32) {
	if epoch <= highestHeededEpoch {
		h.LeaderEpoch = max(h.LeaderEpoch, epoch)
	}
}
