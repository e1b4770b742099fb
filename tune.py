import sys, time, itertools, numpy as np, multiprocessing as mp
from concurrent.futures import ThreadPoolExecutor
from kernels_cu.algorithms.separable import tiles
from kernels_cu.algorithms.separable.launches import Job
from kernels_cu.algorithms.separable.passes import *
from kernels_cu.plan.placement import Placement as P
from kernels_cu.plan.steps import Plan
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime import nvrtc
from kernels_cu.engine.bound_plan import BoundPlan
dev=Device("h","sm_90",132,80<<30)
f4,f8,u1,u2=map(np.dtype,("f4","f8","u1","u2"))
def plan(kind,shape,dt,k,axes,tune):
    tiles.TUNE.clear(); tiles.TUNE.update(tune)
    acc=f8 if dt==f8 else f4
    R=[Reach(a,k,k//2,"symmetric") for a in axes]
    if kind=="dense": ps=(Pass(P.dense("second",(k,)*len(axes),acc),tuple(R),1.0,dt.kind=="f" and not tune.get("noskip")),)
    else: ps=tuple(Pass(P.dense("second",(k,),acc),(r,)) for r in R)
    y=P.dense("out",shape,dt)
    s=Job(P.dense("first",shape,dt),y,ps,acc,0.,dev).steps()
    return s and Plan(s,y)
def grid(**k): return [dict(zip(k,v)) for v in itertools.product(*k.values())]
I,V=(4096,4096),(128,512,512)
F=grid(fused=[2],threads=[160,288,384],height=[64,128,256,512])+grid(fused=[1,3],threads=[288],height=[128,256])
C=grid(columns=[2,3],runs=[1,2,4,8],cthreads=[256])+grid(columns=[3],runs=[1,4],cthreads=[128])
D=[{}]+grid(across=[4,8,16],rthreads=[128,256])+[{"rows":2},{"rows":3},{"rows":5},{"noskip":1}]
jobs=[("sep",I,f4,k,(0,1),F) for k in (9,17,25,65,81)]+[("sep",V,f4,k,(1,2),F) for k in (9,41)]+[("sep",I,f8,17,(0,1),F),("sep",V,u2,17,(1,2),F),("sep",(3001,4003),f4,17,(0,1),F),("sep",(2160,3840,3),u1,17,(0,1),F[4:12])]
jobs+=[("sep",V,f4,k,(0,),C) for k in (9,17,41,129)]+[("sep",V,u2,17,(0,),C),("sep",V,f4,129,(1,),C)]
jobs+=[("sep",V,f4,k,(2,),[{}]+grid(across=[8,16,31],rthreads=[128,256])) for k in (9,129)]+[("sep",(1<<24,),f4,k,(0,),[{}]) for k in (31,255)]
jobs+=[("dense",I,f4,k,(0,1),D) for k in (3,5,9,15,31)]+[("dense",V,f4,k,(0,1,2),D) for k in (3,9)]+[("dense",I,f8,15,(0,1),D),("dense",I,u1,5,(0,1),D)]
def comp(k): return len(nvrtc.compile_kernel(k,"sm_90").image)
if __name__=="__main__":
    t0=time.time()
    plans=[[plan(*j[:5],t) for t in j[5]] for j in jobs]
    ks=list({l.kernel for ps in plans for p in ps if p for l in p.launches})
    if sys.argv[1:]==["emu"]:
        import scipy.ndimage as ndi
        from kernels_cu.runtime.emulator import Emulator
        b=Emulator("sm_90",True)
        for kind,shape,dt,k,axes in [("sep",(50,300),f4,19,(0,1)),("sep",(20,30,3),u1,5,(0,1)),("sep",(40,7,9),f4,37,(0,)),("sep",(700,),f8,37,(0,)),("dense",(5,40,50),f4,3,(0,1,2)),("dense",(20,50,3),u1,5,(0,1))]:
            x=(np.random.rand(*shape)*200).astype(dt); w=np.random.rand(*(k,)*(len(axes) if kind=="dense" else 1)).astype(f8 if dt==f8 else f4); w/=w.sum(); y=np.empty_like(x)
            BoundPlan(b,plan(kind,shape,dt,k,axes,{})).run([x,w,None,None,y]); r=x
            if kind=="dense": r=ndi.correlate(x,w,axes=axes)
            else:
                for a in axes: r=ndi.correlate1d(r,w,a)
            print(kind,shape,abs(r.astype(float)-y).max())
        sys.exit()
    with mp.Pool(16) as pool: pool.map(comp,ks,1)
    print(len(ks),"kernels",time.time()-t0,flush=True)
    import cupy as cp, scipy.ndimage as ndi
    from kernels_cu.runtime import gpu, timer
    b=gpu.current(); T=timer.DeviceTimer(5,0.004); rng=np.random.default_rng(0); base=cp.asarray(rng.random(1<<25,np.float32)*200)
    for (kind,shape,dt,k,axes,tunes),ps in zip(jobs,plans):
        x=base[:np.prod(shape)].reshape(shape).astype(dt); y=cp.empty_like(x)
        w=rng.random((k,)*(len(axes) if kind=="dense" else 1)).astype(f8 if dt==f8 else f4); w/=w.sum(); wd=cp.asarray(w)
        crop=tuple(slice(-(k+4),None) for _ in shape); keep=tuple(slice(-4,None) for _ in shape); r=x[crop].get()
        if kind=="dense": r=ndi.correlate(r,w,axes=axes) if k<20 else None
        else:
            for a in axes: r=ndi.correlate1d(r,w,a)
        out=[];err=0
        for t,p in zip(tunes,ps):
            if not p: continue
            bp=BoundPlan(b,p); y.data.memset(255,y.nbytes)
            us=T.microseconds(lambda:bp.run([x,wd,None,None,y]))
            if r is not None: err=max(abs(y[keep].get().astype(float)-r[keep]).max(),err)
            raw=b._loaded[p.launches[0].kernel].raw
            out.append(f"{'/'.join(map(str,t.values()))}[r{raw.num_regs}{'+%d'%raw.local_size_bytes if raw.local_size_bytes else ''}]={us:.0f}")
        print(kind,shape,dt,k,axes,"err %.1g"%err," ".join(out),flush=True)
    print(time.time()-t0)
