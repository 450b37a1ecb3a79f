//go:build profilehook

// This file is not part of the benchmark's binary. buildProfiledWorker adds it to the worker.

package main

import (
	"log"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
)

func init() {
	startSignals := make(chan os.Signal, 1)
	stopSignals := make(chan os.Signal, 1)
	signal.Notify(startSignals, syscall.Signal(40))
	signal.Notify(stopSignals, syscall.Signal(41))
	go func() {
		for range startSignals {
			if err := writeCPUProfile(os.Getenv("BENCH_PROFILE_PATH"), stopSignals); err != nil {
				log.Fatalln("writing a CPU profile:", err)
			}
		}
	}()
}

// writeCPUProfile profiles the process until stopSignals receives. The file at path exists only once it is complete.
func writeCPUProfile(path string, stopSignals <-chan os.Signal) error {
	file, err := os.Create(path + ".partial")
	if err != nil {
		return err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	<-stopSignals
	pprof.StopCPUProfile()

	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
