package main

import (
	"errors"
	"fmt"
	"math"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/record"
)

var somePaths = paths(1, math.MaxInt, "a data directory, a partition directory or a segment file")

// A verdict gathers the outcome over several logs, so that one bad log does not
// hide the others.
type verdict struct{ damaged, incomplete bool }

// warn prints a failure and counts it.
func (v *verdict) warn(out *output, err error) {
	out.Warn(err.Error())
	if errors.Is(err, record.ErrCorrupt) {
		v.damaged = true
	} else {
		v.incomplete = true
	}
}

// err puts damage first: it is certain, whatever else could not be read.
func (v *verdict) err() error {
	switch {
	case v.damaged:
		return errUnsound
	case v.incomplete:
		return errIncomplete
	}
	return nil
}

// openLogs fails before any work for a path that is no log, and only warns of
// a log that it cannot open.
func openLogs(out *output, args []string, v *verdict) ([]*inspect.Log, error) {
	var places []inspect.Place
	for _, path := range args {
		found, err := inspect.Find(path)
		if err != nil {
			return nil, err
		}
		places = append(places, found...)
	}
	var logs []*inspect.Log
	for _, place := range places {
		if log, err := inspect.Open(place); err != nil {
			v.warn(out, err)
		} else {
			logs = append(logs, log)
		}
	}
	return logs, nil
}

func showProgress(out *output, verb string, logs []*inspect.Log) {
	var total int64
	for _, log := range logs {
		total += log.Size()
	}
	advance := out.startProgress(verb, total)
	for _, log := range logs {
		log.OnRead = advance
	}
}

// origin starts a JSON object with what the path tells.
type origin struct {
	Topic     string `json:"topic,omitempty"`
	Partition *int32 `json:"partition,omitempty"`
}

func originOf(log *inspect.Log) origin {
	if log.Topic == "" {
		return origin{}
	}
	return origin{log.Topic, &log.Partition}
}

// labelOf returns what starts each line of a log that is listed among others.
func labelOf(log *inspect.Log, logs []*inspect.Log) string {
	if len(logs) == 1 {
		return ""
	}
	return log.Path + "  "
}

func repairAdvice(log *inspect.Log) string {
	if log.Dir() == "" {
		return "the records around the damage can be read with: logdump records --skip-damaged " + fmt.Sprintf("%q", log.Path)
	}
	return fmt.Sprintf("for a way out run: logdump repair %q", log.Dir())
}
