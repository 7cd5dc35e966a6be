package broker

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
)

// checkNothingForgotten stops a start that seems to lack settings which the node had.
// Version 1 of the metadata does not store them, so it goes by the traces that they left.
func (b *Broker) checkNothingForgotten(image *metadata.Image) error {
	if image.Version() >= metadata.StoredSettingsVersion {
		return nil
	}
	if err := b.checkListenersKept(image.Brokers[b.id].Endpoints); err != nil {
		return err
	}
	return b.checkRetentionKept(image)
}

// checkListenersKept refuses an open listener in place of one that may have been secured.
// The metadata has only the listeners' names.
func (b *Broker) checkListenersKept(last []metadata.Endpoint) error {
	had := func(name string) bool {
		return slices.ContainsFunc(last, func(e metadata.Endpoint) bool { return e.Listener == name })
	}
	opensAnew := slices.ContainsFunc(b.settings.Listeners, func(l settings.Listener) bool { return !had(l.Name) && b.gates[l.Name] == nil })
	for _, e := range last {
		if _, kept := b.settings.Security.ByListener[e.Listener]; opensAnew && !kept && e.Listener != "PLAINTEXT" {
			return b.refuseDowngrade(fmt.Sprintf("the last start of %s had the listener %s, and this one has an open listener in its place", b.settings.DataDir, e.Listener))
		}
	}
	return nil
}

// checkRetentionKept refuses a default retention that cannot be the one that the node ran
// with, since it would have deleted a segment that is still there. One that was typed is meant.
func (b *Broker) checkRetentionKept(image *metadata.Image) error {
	if given := b.given["log.retention.ms"]; len(given) > 0 && given[0].IsTyped() {
		return nil
	}
	// leeway is far more than a running node takes to notice that a segment has expired.
	leeway := 24*time.Hour + b.settings.RetentionCheck
	var ranUntil, firstExpiry time.Time
	var expired string
	for topic := range image.Topics() {
		retention := b.retentionByStart(image, topic)
		for index := range topic.Partitions {
			dir := manifest.Dir{FS: b.fs, Path: filepath.Join(b.settings.DataDir, datadir.PartitionName(topic.Name, int32(index)))}
			mark, err := b.fs.Stat(dir.File(manifest.MarkName))
			if err != nil { // the replica is elsewhere, or will report its own fault
				continue
			}
			if mark.ModTime.After(ranUntil) {
				ranUntil = mark.ModTime
			}
			if retention == 0 {
				continue
			}
			newest, known := newestInOldestSegment(dir)
			if expiry := newest.Add(retention); known && (expired == "" || expiry.Before(firstExpiry)) {
				firstExpiry, expired = expiry, dir.Path
			}
		}
	}
	if expired == "" || ranUntil.Sub(firstExpiry) < leeway {
		return nil
	}
	return fmt.Errorf("this start would delete records of %s that the node kept when it last ran, so it may lack a setting that it had. "+
		"Choose once with --set: log.retention.ms=-1 keeps all, and log.retention.hours=168 is the default", expired)
}

// retentionByStart returns how long a topic keeps records, if that is limited and this start decides it, or else 0.
func (b *Broker) retentionByStart(image *metadata.Image, topic *metadata.Topic) time.Duration {
	inForce, err := b.topicSettings(image, topic)
	isStored := func(d settings.Description) bool {
		return d.Name == "retention.ms" && d.Source != kmsg.ConfigSourceStaticBrokerConfig && d.Source != kmsg.ConfigSourceDefaultConfig
	}
	if err != nil || !inForce.Delete || slices.ContainsFunc(settings.DescribeTopic(topic.Settings, b.layers(image)), isStored) {
		return 0
	}
	return max(inForce.RetentionAge, 0)
}

// newestInOldestSegment returns the time by which retention judges a log, without opening it.
func newestInOldestSegment(dir manifest.Dir) (_ time.Time, known bool) {
	layout, err := dir.Survey()
	if err != nil || len(layout.Damage) > 0 {
		return time.Time{}, false
	}
	oldest := layout.Slots.Mark.Tail
	if len(layout.Sealed) > 0 {
		oldest = layout.Sealed[0]
	}
	return time.UnixMilli(oldest.MaxTimestamp), oldest.MaxTimestamp != record.NoTimestamp
}
