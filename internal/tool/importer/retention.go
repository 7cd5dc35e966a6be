package importer

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// expiryLeeway is far more than a running Kafka takes to notice that a segment has expired.
const expiryLeeway = 24 * time.Hour

// defaultRetention returns how long a topic with these settings of its own keeps records,
// if that is limited and only Kafka's files or its built-in value say so. Otherwise it is 0.
func (p *Plan) defaultRetention(own settings.Values) time.Duration {
	_, hasOwn := own["retention.ms"]
	_, isChosen := settings.GivenDefaults(p.config.Set, nil).Winner("log.retention.ms")
	inForce, err := p.resolveTopic(own)
	if hasOwn || isChosen || err != nil || !inForce.Delete {
		return 0
	}
	return max(inForce.RetentionAge, 0)
}

// checkRetention refuses a retention that Kafka cannot have run with, since it would have
// deleted a segment that is still there. The first start would then delete it.
func (r *kafkaReplica) checkRetention(retention time.Duration) error {
	oldest := slices.IndexFunc(r.files, holdsRecords)
	// Kafka writes this file every minute, so its time says until when Kafka ran.
	checkpoint, err := r.from.FS.Stat(r.from.File(kafkadir.RecoveryPointName))
	if retention == 0 || oldest < 0 || err != nil {
		return nil
	}
	base, _, _ := segment.ParseName(r.files[oldest].name)
	return withBatches(sub(r.from.Dir, r.name), base, func(batches *segment.Reader) error {
		if !allOlderThan(batches, checkpoint.ModTime.Add(-retention).Add(-expiryLeeway)) {
			return nil
		}
		return fmt.Errorf("%s has records that Kafka kept, and that the retention of these --config files, %d ms, would delete at once. %s; "+
			"or choose with --set log.retention.ms=VALUE, where -1 keeps all", r.path(), retention.Milliseconds(), overrideAdvice)
	})
}

// allOlderThan is false for a segment with damage, which the copy reports.
func allOlderThan(batches *segment.Reader, limit time.Time) bool {
	for {
		header, err := batches.Skip()
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		if newest := header.MaxTimestamp(); newest == record.NoTimestamp || newest >= limit.UnixMilli() {
			return false
		}
	}
}
