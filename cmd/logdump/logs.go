package main

import (
	"fmt"
	"math"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/tool/inspect"
)

var somePaths = paths(1, math.MaxInt, "a data directory, a partition directory or a segment file")

// openLogs opens the logs under some paths, and starts a progress bar for reading them. It
// fails before any work for a path that is no log, and only warns of a log that it cannot
// open.
func openLogs(out *output, verb string, args []string) ([]*inspect.Log, error) {
	var places []inspect.Place
	for _, path := range args {
		found, err := inspect.Find(path)
		if err != nil {
			return nil, err
		}
		places = append(places, found...)
	}
	var logs []*inspect.Log
	var journals journal.Finder
	for _, place := range places {
		if log, err := inspect.Open(place, &journals); err != nil {
			out.fail(err)
		} else {
			logs = append(logs, log)
		}
	}
	out.startProgress(verb, logs)
	return logs, nil
}

// origin is the topic and partition with which a JSON object starts, if the path gives them.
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

func repairAdvice(log *inspect.Log) string {
	if log.Dir() == "" {
		return fmt.Sprintf("the records around the damage can be read with: logdump records --skip-damaged %q", log.Path)
	}
	return fmt.Sprintf("for a way out run: logdump repair %q", log.Dir())
}
