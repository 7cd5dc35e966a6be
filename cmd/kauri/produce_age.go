package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/tool/terminal"
)

// An ageLimit finds records that a topic's retention would delete as soon as they are written.
type ageLimit struct {
	topic  string
	oldest int64 // the earliest timestamp that is kept; 0 if all are, or the settings are unknown
	chosen bool  // somebody has set the retention, and it is not merely the default
	warn   func(string)
	warned bool
}

func newAgeLimit(topic string, settings map[string]kadm.Config, now time.Time, warn func(string)) *ageLimit {
	value := func(name string) string {
		setting := settings[name]
		return setting.MaybeValue()
	}
	limit := &ageLimit{topic: topic, chosen: settings["retention.ms"].Source != kmsg.ConfigSourceDefaultConfig, warn: warn}
	millis, err := strconv.ParseInt(value("retention.ms"), 10, 64)
	if err == nil && millis >= 0 && strings.Contains(value("cleanup.policy"), "delete") && value("message.timestamp.type") != "LogAppendTime" {
		limit.oldest = max(now.UnixMilli()-millis, 0)
	}
	return limit
}

// check refuses such a record if nobody chose the retention, and otherwise warns of the first.
func (l *ageLimit) check(number int64, timestamp time.Time) error {
	if timestamp.IsZero() || timestamp.UnixMilli() >= l.oldest || l.warned {
		return nil
	}
	date := terminal.FormatTime(timestamp.UnixMilli())
	if !l.chosen {
		return fmt.Errorf("the record is dated %s, so the default retention would delete it within minutes; "+
			"choose one with 'kauri topic alter %s --set retention.ms=-1'", date, l.topic)
	}
	l.warned = true
	l.warn(fmt.Sprintf("line %d is dated %s, which is beyond the retention.ms of %s, so it may soon be deleted", number, date, l.topic))
	return nil
}
